# Makes "cd contrib; make install" act on all of contrib, PostgreSQL's and ours.

goals = $(or $(MAKECMDGOALS),all)

.PHONY: $(goals) forward

$(goals): forward
	@:

forward:
	@test -f ../GNUmakefile || { echo 'error: run ./configure in the top folder first' >&2; exit 1; }
	@$(MAKE) -C .. IN_DIR=contrib $(goals)
