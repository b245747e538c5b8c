#!/bin/sh
# Starts $CHROMIUM without the address bar's popups and the spare renderer, which it would load for each new page.
# Only the last --disable-features counts, so this adds to Playwright's.
unused=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,SpareRendererForSitePerProcess
for argument; do
  shift
  case $argument in --disable-features=*) argument=$argument,$unused ;; esac
  set -- "$@" "$argument"
done
exec "$CHROMIUM" "$@"
