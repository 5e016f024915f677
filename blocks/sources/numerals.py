"""How numbers and gaps are spelt in the cells of a table."""

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
COMMA_NUMBER = r"[+-]?(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[0-9]+)(?:,[0-9]+)?(?:[eE][+-]?[0-9]+)?"
"""A number where the decimal mark is a comma, and points may group the thousands."""
DRESSED_NUMBER = "[-+\u2212(]?[$€£¥]? ?[-+]?[.,]?[0-9][0-9.,' \xa0\u202f]*(?:[eE][+-]?[0-9]+)?[%$€£¥)]?"
"""What a person reads as a number, with any decimal mark, grouping, currency or percent sign."""
DATE = r"(?:[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4})(?:[ T].*)?"

GAP_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
"""What programs write, in any letter case, for a missing number. As labels these are ordinary words."""
