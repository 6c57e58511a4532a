#!/bin/sh
# Runs at boot, and as modprobe: shows the cards of /etc/lab/cards and loads whichever driver is installed.
# A card is a line: vendor,device,name,MiB,MiB used,compute capability.
set -eu
if [ "$(basename "$0")" = modprobe ]; then
    [ -e /proc/driver/nvidia ] && exit 0
    if [ -e /run/lab/nouveau ]; then
        touch /tmp/udev-reloads-nvidia
        echo "modprobe: ERROR: could not insert 'nvidia': No such device" >&2
        exit 1
    fi
fi
mkdir -p /run/lab/pci /run/lab/driver
mountpoint -q /proc/driver || mount --bind /run/lab/driver /proc/driver
mountpoint -q /sys/bus/pci/devices || mount --bind /run/lab/pci /sys/bus/pci/devices

driver=
if [ -e /usr/lib/lab/nvidia.ko ]; then
    driver=nvidia
    mkdir -p /run/lab/driver/nvidia
    cp /usr/lib/lab/nvidia.ko /run/lab/driver/nvidia/version
elif [ -e /etc/lab/nouveau ]; then
    driver=nouveau
    touch /run/lab/nouveau
fi
rm -rf /run/lab/pci/*
n=0
while IFS=, read -r vendor device _; do
    n=$((n + 1))
    card=/run/lab/pci/0000:0$n:00.0
    mkdir "$card"
    echo "$vendor" >"$card/vendor"
    echo "$device" >"$card/device"
    echo 0x030200 >"$card/class"
    if [ "$vendor" = 0x10de ] && [ -n "$driver" ]; then ln -s "../../drivers/$driver" "$card/driver"; fi
done </etc/lab/cards
