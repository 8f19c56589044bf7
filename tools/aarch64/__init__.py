"""The Arm lane: an AArch64 Python under QEMU, and a model of its cycles."""
