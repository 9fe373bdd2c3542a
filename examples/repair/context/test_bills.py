import unittest

from bills import split


class SplitTest(unittest.TestCase):
    def test_an_even_bill_gives_equal_shares(self):
        self.assertEqual(split(900, 3), [300, 300, 300])

    def test_no_cent_is_lost(self):
        self.assertEqual(sum(split(1000, 3)), 1000)
