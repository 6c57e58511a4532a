#!/bin/sh
# nvidia-smi for the cards of /etc/lab/cards.
[ -e /etc/lab/smi-hangs ] && exec sleep 600
if [ ! -e /proc/driver/nvidia/version ]; then
    [ -e /run/lab/nouveau ] && /usr/local/sbin/modprobe nvidia 2>/dev/null
    echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    exit 9
fi
read -r library </usr/lib/lab/nvml
read -r module </proc/driver/nvidia/version
if [ "${module#*"$library"}" = "$module" ]; then
    printf 'Failed to initialize NVML: Driver/library version mismatch\nNVML library version: %s\n' "$library"
    exit 18
fi
if [ -e /etc/lab/lost ]; then
    echo "Unable to determine the device handle for GPU 0000:02:00.0: $(cat /etc/lab/lost)"
    exit 15
fi
case "$1" in
--query-gpu=index,name,memory.total,memory.used,compute_cap,driver_version | -L)
    awk -F, -v v="$library" '$1 == "0x10de" { print n++ ", " $3 ", " $4 ", " $5 ", " $6 ", " v }' /etc/lab/cards ;;
--query-gpu=index,temperature.gpu,power.draw,clocks_throttle_reasons.active,ecc.errors.uncorrected.volatile.total)
    cat /etc/lab/vitals 2>/dev/null ||
        awk -F, '$1 == "0x10de" { print n++ ", 31, 118.04, 0x0000000000000000, 0" }' /etc/lab/cards ;;
--query-compute-apps=pid,process_name,used_memory)
    cat /etc/lab/gpu-users 2>/dev/null || true ;;
--query-gpu=index,uuid)
    awk -F, '$1 == "0x10de" { print n + 0 ", GPU-" n + 0; n++ }' /etc/lab/cards ;;
--query-compute-apps=pid,gpu_uuid)
    cat /etc/lab/gpu-holders 2>/dev/null || true ;;
topo)
    link=$(cat /etc/lab/link 2>/dev/null || echo PHB)
    printf '\t\033[4mGPU0\tGPU1\tCPU Affinity\033[0m\nGPU0\t X \t%s\t0-1\nGPU1\t%s\t X \t0-1\n' "$link" "$link"
    printf '\nLegend:\n  NV#  = Connection traversing a bonded set of # NVLinks\n' ;;
*)
    echo "Invalid combination of input arguments."
    exit 2 ;;
esac
