"""Starts brokers, installs outside clients and speaks raw frames, for the cases in ../cases.

`__main__`, `brokers`, `installs`, `lint` and `waiting` use the standard library alone: they run before anything is
installed.
"""
