"""Prism, a bucket and several worker hosts on one machine: python -m tests.launch.cluster"""
