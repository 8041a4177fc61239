"""Authorship attribution: did this author write this excerpt?"""
