#!/bin/sh
# ixsmi for the cards of /etc/lab/cards. Like the real one, it needs the SDK's libraries on the path.
case "${LD_LIBRARY_PATH:-}" in
*corex*) awk -F, '$1 == "0x1e3e" { print n++ ", " $3 ", " $4 ", " $5 }' /etc/lab/cards ;;
*) echo "ixsmi: error while loading shared libraries: libixml.so" >&2; exit 127 ;;
esac
