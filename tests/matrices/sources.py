from peermv.matrices.row_source import RowsInMemory


class InPieces(RowsInMemory):
    """A source that is read in three blocks, and never whole."""

    def block_end(self, start):
        step = -(-self.shape[0] // 3)
        return min((start // step + 1) * step, self.shape[0])

    def whole(self):
        raise AssertionError("the whole matrix was read")
