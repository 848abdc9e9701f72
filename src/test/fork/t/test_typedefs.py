"""pgindent is told every kind of type name."""

import unittest

from forklib.typedefs import find_typedefs

SOURCE = """
/* a typedef in a comment; */
#define DECLARE(x) \\
	typedef int x;
typedef uint64 Plain;
typedef struct Tag { int (*member) (int); struct { int a; } inner; } Record, *Pointer;
typedef struct { char c; } pg_attribute_aligned(8) Aligned;
typedef enum { SEMICOLON = ';' } Choice;
typedef char Array[SIZE(2)];
typedef void (*Callback) (void (*nested) (int));
typedef int Function(int argument);
"""


class Typedefs(unittest.TestCase):
    def test_forms(self):
        self.assertEqual(
            find_typedefs(SOURCE),
            {"Plain", "Record", "Pointer", "Aligned", "Choice", "Array", "Callback", "Function"},
        )
