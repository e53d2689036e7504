"""Slip detection: whether each carriage is where its controller counts it to be, in an unchanged room.

`decision` is the policy and `position_check` carries it out. The evidence comes from `references` (against a
`baseline`), `by_limit_switch` and `by_homing`. `forecast` says beforehand what a rig can show.
"""
