#!/bin/bash
if [ "$(paste -sd, sorted.txt)" = ash,birch,elm,oak ]; then
    echo 1 > /logs/verifier/reward.txt
else
    echo 0 > /logs/verifier/reward.txt
fi
