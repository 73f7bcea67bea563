"""What only the replay of older entries needs. `plan/methods.py` names the rules that replaced it.

What this code decides may never change, since stored ledgers must go on replaying as they were written.
"""
