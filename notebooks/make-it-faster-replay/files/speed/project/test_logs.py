import unittest
from datetime import datetime

from logs import parse


class Parse(unittest.TestCase):
    def test_it_keeps_the_order_and_drops_repeats(self):
        late, early = "2025-03-02T10:00:00 /b 404", "2025-03-01T09:30:00 /a 200"
        self.assertEqual(
            parse(f"{late}\n\n{early}\n{late}\n"),
            [(datetime(2025, 3, 2, 10), "/b", 404), (datetime(2025, 3, 1, 9, 30), "/a", 200)],
        )
