#!/bin/bash
wc -l < fruit.txt > count.txt
