# Several boxes, and two recipes on one of them: inv provision --inventory inventories/rack.yml --host rack1
defaults:
  recipe: ninfer
  ssh: {user: ocadmin}

groups:
  rack1:
    hosts: [gpu1, gpu2]
    serve: {profile: balanced}

hosts:
  gpu1:
    ssh: {address: 192.0.2.11}
  gpu2:
    ssh: {address: 192.0.2.12, port: 2222}
    model: {preset: gsq}          # the smaller model
  gpu2-ocr:
    recipe: paddleocr-vl
    ssh: {address: 192.0.2.12, port: 2222}
