"""Modelled cycles on Neoverse cores. The host builds each job and its expected result; the Arm lane runs it."""
