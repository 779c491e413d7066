#!/bin/bash
if [ ! -e draft.txt ] && [ "$(cat final.txt)" = "Ready to go." ]; then
    echo 1 > /logs/verifier/reward.txt
else
    echo 0 > /logs/verifier/reward.txt
fi
