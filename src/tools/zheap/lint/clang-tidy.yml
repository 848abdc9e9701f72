# The checks that are left out object to PostgreSQL's ordinary idioms: memcpy
# and snprintf, int arithmetic on sizes, and the insides of its macros.
Checks: >
  -*,
  bugprone-*,
  -bugprone-assignment-in-if-condition,
  -bugprone-branch-clone,
  -bugprone-casting-through-void,
  -bugprone-easily-swappable-parameters,
  -bugprone-implicit-widening-of-multiplication-result,
  -bugprone-macro-parentheses,
  -bugprone-misplaced-widening-cast,
  -bugprone-multi-level-implicit-pointer-conversion,
  -bugprone-narrowing-conversions,
  -bugprone-reserved-identifier,
  -bugprone-sizeof-expression,
  -bugprone-switch-missing-default-case,
  clang-analyzer-*,
  -clang-analyzer-optin.*,
  -clang-analyzer-security.insecureAPI.*,
  misc-redundant-expression,
  readability-inconsistent-declaration-parameter-name,
  readability-misleading-indentation
WarningsAsErrors: '*'
