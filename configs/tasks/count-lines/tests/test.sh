#!/bin/bash
if grep -qw 4 count.txt && [ "$(wc -l < count.txt)" -le 1 ]; then
    echo 1 > /logs/verifier/reward.txt
else
    echo 0 > /logs/verifier/reward.txt
fi
