# zheap's own targets.  doc/building.md describes them and their variables.
#
# PostgreSQL's targets come from GNUmakefile, which configure writes and which
# includes this file.

tools = src/tools/zheap
fork = python3 -B $(tools)/fork.py

tree_targets = fetch assemble diff set-aside patches dist clean-builds
own_targets = $(tree_targets) check-patches assert-build bench deb demo test test-long lint format

ifndef builddir
unconfigured = all install install-world install-world-bin world world-bin \
	check check-world installcheck uninstall clean distclean

.PHONY: $(unconfigured)
$(unconfigured):
	@echo 'error: run ./configure before "make $@".  These need no configure:' >&2
	@echo '    $(own_targets)' >&2
	@exit 1
endif

.PHONY: $(own_targets)

$(tree_targets):
	@$(fork) $@

check-patches:
	@$(fork) $@

assert-build:
	@$(tools)/packages.sh build
	@$(fork) $@

bench deb:
	@$(tools)/packages.sh $@
	@$(fork) $@

demo test:
	@$(tools)/packages.sh test
	@$(fork) $@

test-long:
	@$(tools)/packages.sh test-long
	@$(fork) $@

lint format:
	@$(tools)/packages.sh lint
	@$(fork) $@
