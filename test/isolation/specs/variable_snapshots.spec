# Each snapshot sees the contents of a variable that a scan of it would.

setup { SELECT bhj.broadcast('v', $$SELECT 1 AS k, 'old' AS v$$, ARRAY['k']); }
teardown { DROP TABLE IF EXISTS v; }

session reader
step repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS snapshot; }
step committed { BEGIN; }
step read { SELECT bhj.value('v', 1, 'v', 'none'), (SELECT v FROM v) AS scanned; }
step own_replace { SELECT bhj.broadcast('v', $$SELECT 1 AS k, 'own' AS v$$, ARRAY['k'], true); }
step end { COMMIT; }

session writer
step begin { BEGIN; }
step replace { SELECT bhj.broadcast('v', $$SELECT 1 AS k, 'new' AS v$$, ARRAY['k'], true); }
step rewrite { ALTER TABLE v ALTER v TYPE text USING v || '!'; }
step unpersist { SELECT bhj.unpersist('v'); }
step destroy { SELECT bhj.destroy('v'); }
step look { SELECT bhj.value('v', 1, 'v', 'none'), (SELECT v FROM v) AS scanned; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

# A replacement blocks no reader, and shows when it commits.
permutation committed begin replace read look commit read end
permutation begin replace read rollback read look

# An old snapshot keeps the old rows, and does not give them to others.
permutation repeatable read replace read look end read
permutation repeatable replace unpersist read look end read

# Core hides rewritten rows from old snapshots; that must not be cached either.
permutation repeatable rewrite read look end read

# Replacements take turns, also when they make the variable.
permutation begin replace own_replace commit read
permutation destroy begin replace own_replace commit read
permutation repeatable replace own_replace end read

# Destroying waits for readers.
permutation committed read unpersist read destroy read end read
permutation begin destroy read rollback
