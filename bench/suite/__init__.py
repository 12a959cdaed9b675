"""Measures Anabranch and its client beside their peers."""
