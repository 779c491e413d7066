#!/bin/bash
if [ "$(python3 -c "from sums import add; print(add(2, 3), add(-4, 1))")" = "5 -3" ]; then
    echo 1 > /logs/verifier/reward.txt
else
    echo 0 > /logs/verifier/reward.txt
fi
