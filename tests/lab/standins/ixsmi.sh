#!/bin/sh
# ixsmi for the cards of /etc/lab/cards. Like the real one, it needs the SDK's libraries on the path.
case "${LD_LIBRARY_PATH:-} $1" in
*corex*,gpu.power.draw) awk -F, '$1 == "0x1e3e" { print n++ ", 35, N/A" }' /etc/lab/cards ;;
*corex*,power.draw*) echo '"power.draw" is not a valid field to query.'; exit 2 ;;
*corex*) awk -F, '$1 == "0x1e3e" { print n++ ", " $3 ", " $4 ", " $5 }' /etc/lab/cards ;;
*) echo "ixsmi: error while loading shared libraries: libixml.so" >&2; exit 127 ;;
esac
