# zheap's own targets.  doc/building.md describes them and their variables.

tools = src/tools/zheap
fork = python3 -B $(tools)/fork.py

.PHONY: fetch assemble diff set-aside patches check-patches assert-build test

fetch assemble diff set-aside patches:
	@$(fork) $@

check-patches:
	@$(fork) $@

assert-build:
	@$(tools)/packages.sh build
	@$(fork) $@

test:
	@$(tools)/packages.sh $@
	@$(fork) $@
