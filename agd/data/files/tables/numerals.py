"""How numbers and missing values are written in a cell."""

import re

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!")
MISSING_WORDS = frozenset({"na", "n/a", "nan", "<na>", "null", "?", *SPREADSHEET_ERRORS})

# Fortran always signs an exponent, which tells 1D+03 from a code such as 1D3.
FORTRAN_EXPONENT = r"[dD][-+]\d+"
NUMBER = re.compile(rf"[-+−]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+|{FORTRAN_EXPONENT})?")
# The group is what shows the decimal mark: of 1.234,5 that is 234,5.
_THOUSANDS = r"(?:\d{1,3}[.,\s'’])+(?=\d{3}[.,](?!\d{3}\b))"
AMOUNT = re.compile(rf"[-+−(]?[$€£¥₹]?\s*\(?(?:{_THOUSANDS})?({NUMBER.pattern})\s?[$€£¥₹%]?[-)]?")
_AS_PYTHON = str.maketrans(",−dD", ".-ee")


def as_float(cell: str) -> float:
    """Return the value of a cell that matches `NUMBER`."""
    return float(cell.translate(_AS_PYTHON))
