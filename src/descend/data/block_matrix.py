"""The storage of a table's matrix, in which categories stay codes."""

from descend.data.matrix import MemoryMatrix

InMemory = MemoryMatrix
