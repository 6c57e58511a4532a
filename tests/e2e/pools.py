"""A pool of lab guests, with the inventory that its admin would write."""

import yaml

from tests.e2e.team import HELLO, Person
from tests.lab import images
from tests.lab.system import sh

PORT = 8443


class Rack:
    """Its boxes are h0, h1 and so on. With `llama`, the real llama.cpp serves."""

    def __init__(self, boxes, floating=True, llama=False, **gateway):
        self.boxes = dict(zip((f"h{number}" for number in range(len(boxes))), boxes, strict=True))
        self.admin = boxes[0]
        self.llama = llama
        self.address = f"{self.admin.guest.lab.subnet}.253"
        self.gateway = {"pool": "lab", "port": PORT, **({"address": self.address} if floating else {}), **gateway}
        self.common = {}  # further settings of the group
        self.inv, self.plain = self.admin.inv, self.admin.plain
        self.write_inventory(self.boxes)

    def write_inventory(self, members, **own):
        """Put these boxes in the pool's group. `own` has settings for single hosts."""
        guests = {name: box.guest for name, box in self.boxes.items()}
        path = self.admin.inventory = self.admin.guest.lab.inventory(self.admin.folder, **guests)
        inventory = yaml.safe_load(path.read_text())
        hosts = inventory["hosts"]
        inventory["hosts"] = {
            name: hosts[f"{name}-llama" if self.llama else name] | own.get(name, {}) for name in guests
        }
        inventory["groups"] = {"rack": {"hosts": list(members), "gateway": self.gateway, **self.common}}
        path.write_text(yaml.safe_dump(inventory))

    def offer_keepalived(self, suite="trixie"):
        for box in self.boxes.values():
            box.guest.add_repository(images.keepalived(suite))

    def authority(self, host="h0"):
        return self.inv("keys", "--ca", host=host).host["ca"]

    def add_keys(self, names, host="h0"):
        return list(self.inv("keys", "--add", names, host=host).host["new_keys"].values())

    def person(self, key, ca, at=None):
        """A client of this box, or else of the floating address."""
        address = self.boxes[at].guest.address if at else self.address
        return Person(f"{'https' if ca else 'http'}://{address}:{PORT}/v1", key, ca)

    def served_by(self, person, messages=HELLO, model="qwen3.8-27b"):
        reply = person.send(json={"model": model, "messages": messages, "max_tokens": 8})
        assert reply.status_code == 200, reply.text
        return next(name for name, box in self.boxes.items() if box.guest.address == reply.headers["X-Served-By"])

    def holders(self):
        """The boxes that have the floating address."""
        return [name for name, box in self.boxes.items() if self.address in sh("ip", "-n", box.guest.name, "address")]

    def cut_power(self, name):
        """A guest's network outlives it, so that is silenced and loses the floating address too."""
        guest = self.boxes[name].guest
        guest.link(up=False)
        guest.cut_power()
        sh("ip", "-n", guest.name, "address", "flush", "to", self.address)

    def power_on(self, name):
        self.boxes[name].guest.link(up=True)
        self.boxes[name].guest.boot()
