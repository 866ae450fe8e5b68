"""One or two StableHLO operations with random sizes, attributes and shardings."""

from .sharded_text import MESHES, function, on, random_order, random_sharding, sharding, tensor

SCALAR = "tensor<f32>"


def _array(values):
    return f"array<i64: {', '.join(map(str, values))}>"


def _types(operands, result):
    listed = ", ".join(one if isinstance(one, str) else tensor(one) for one in operands)
    return f": ({listed}) -> {tensor(result)}"


def _region(opcode):
    return (
        f"({{^bb0(%a: {SCALAR}, %b: {SCALAR}): %s = stablehlo.{opcode} %a, %b : {SCALAR}\n"
        f"stablehlo.return %s : {SCALAR}}})"
    )


class _Maker:
    """Each method of KINDS defines %r from %x, %y and the scalar %c, and gives the size of %r."""

    def __init__(self, random):
        self.random, self.mesh = random, random.choice(MESHES)
        self.dims = [random.randint(1, 13) for _ in range(random.randint(1, 3))]
        self.arguments = [self.dims]
        self.lines = [f"%c = stablehlo.constant dense<1.5> : {SCALAR}"]
        self.usual = {}

    def sharded(self, dims):
        """Mostly alike: Shardy would resolve a conflict by leaving the dimension whole."""
        fresh = random_sharding(self.random, self.mesh, len(dims)) if dims else ""
        return self.usual.setdefault(len(dims), fresh) if self.random.random() < 0.6 else fresh

    def add(self, text, operands, result, name="%r"):
        self.lines.append(f"{name} = {text} {on(self.sharded(result))} {_types(operands, result)}")
        return result

    def pad(self, name="%r"):
        while True:
            low, high, interior = (
                [self.random.choice([0, self.random.randint(*span)]) for _ in self.dims]
                for span in ((-3, 7), (-3, 7), (0, 2))
            )
            rows = zip(low, high, interior, self.dims, strict=True)
            result = [a + b + size + (size - 1) * gap for a, b, gap, size in rows]
            if min(result) > 0:
                text = f"stablehlo.pad %x, %c, {low = }, {high = }, {interior = }"
                return self.add(text, [self.dims, SCALAR], result, name)

    def _range(self, size):
        start = self.random.randrange(size)
        part = range(start, self.random.randint(start + 1, size), self.random.choice([1, 1, 2, 3]))
        return self.random.choice([range(size), part])

    def _slice(self, operand, dims, ranges, name="%r"):
        bounds = ", ".join(f"{r.start}:{r.stop}:{r.step}" for r in ranges)
        return self.add(f"stablehlo.slice {operand} [{bounds}]", [dims], [*map(len, ranges)], name)

    def slice(self):
        return self._slice("%x", self.dims, [*map(self._range, self.dims)])

    def shift(self):
        padded = self.pad("%p")
        return self._slice("%p", padded, [*map(self._range, padded)])

    def _join(self, ranges):
        names = [f"%p{number}" for number in range(len(ranges))]
        parts = [
            self._slice("%x", self.dims, [taken, *map(range, self.dims[1:])], name)
            for taken, name in zip(ranges, names, strict=True)
        ]
        text = f"stablehlo.concatenate {', '.join(names)}, dim = 0"
        return self.add(text, parts, [sum(map(len, ranges)), *self.dims[1:]])

    def concatenate(self):
        return self._join([self._range(self.dims[0]) for _ in range(self.random.randint(1, 3))])

    def roll(self):
        self.dims[0] = size = self.random.choice([7, 8, 12, 24])
        cut = self.random.randint(0, size)
        return self._join([range(cut, size), range(cut)])

    def reshape(self):
        factors = self.random.choices([2, 2, 2, 3, 3, 4, 5], k=5)
        self.dims[:], result = [1] * len(self.dims), [1] * self.random.randint(1, 4)
        for side in (self.dims, result):
            places = sorted(self.random.randrange(len(side)) for _ in factors)
            for factor, dim in zip(factors, places, strict=True):
                side[dim] *= factor
            if self.random.random() < 0.3:
                self.random.shuffle(factors)
        return self.add("stablehlo.reshape %x", [self.dims], result)

    def broadcast(self):
        sizes = [*self.dims, 5]
        places = self.random.sample(range(len(sizes)), len(sizes))
        result = [sizes[places.index(dim)] for dim in range(len(sizes))]
        self.dims[self.random.randrange(len(self.dims))] = 1
        return self.add(f"stablehlo.broadcast_in_dim %x, dims = {places[:-1]}", [self.dims], result)

    def _window(self, size):
        """Its size, stride, padding and two dilations, and how often it fits."""
        random = self.random
        while True:
            width, padding = random.randint(1, 4), [random.randint(-1, 3) for _ in range(2)]
            stride, base, own = random.choices([1, 1, 2, 3], k=3)
            if (room := (size - 1) * base + sum(padding) - (width - 1) * own) >= 0:
                return width, stride, padding, base, own, room // stride + 1

    def reduce_window(self):
        widths, strides, padding, bases, owns, result = zip(
            *map(self._window, self.dims), strict=True
        )
        text = (
            f'"stablehlo.reduce_window"(%x, %c) <{{window_dimensions = {_array(widths)}, '
            f"window_strides = {_array(strides)}, base_dilations = {_array(bases)}, "
            f"window_dilations = {_array(owns)}, padding = dense<{list(padding)}> : "
            f"{tensor([len(widths), 2], 'i64')}}}> {_region('maximum')}"
        )
        return self.add(text, [self.dims, SCALAR], result)

    def convolution(self):
        size = self.dims[0]
        width, stride, padding, base, own, count = self._window(size)
        features, batches = self.random.choice([(1, 1), (1, 1), (2, 1), (3, 1), (4, 1), (1, 4)])
        batch, inputs, outputs = (self.random.randint(1, 4) for _ in range(3))
        outputs *= features * batches
        self.arguments = [[batch * batches, size, inputs * features], [width, inputs, outputs]]
        result = [batch, count, outputs]
        self.lines.append(
            "%r = stablehlo.convolution(%x, %y) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], "
            f"window = {{stride = [{stride}], pad = [{padding}], lhs_dilate = [{base}], "
            f"rhs_dilate = [{own}], reverse = [{self.random.choice(['true', 'false'])}]}} "
            f"{{batch_group_count = {batches} : i64, feature_group_count = {features} : i64, "
            f"{on(self.sharded(result))[1:]} {_types(self.arguments, result)}"
        )
        return result

    def dot(self):
        b, m, k, n = (self.random.randint(1, 9) for _ in range(4))
        self.arguments = [[b, m, k], [b, k, n]]
        text = (
            "stablehlo.dot_general %x, %y, batching_dims = [0] x [0], contracting_dims = [2] x [1]"
        )
        return self.add(text, self.arguments, [b, m, n])

    def reduce(self):
        rank = len(self.dims)
        reduced = sorted(self.random.sample(range(rank), self.random.randint(1, rank)))
        opcode = self.random.choice(["add", "maximum", "minimum", "multiply"])
        text = (
            f"stablehlo.reduce(%x init: %c) applies stablehlo.{opcode} "
            f"across dimensions = {reduced}"
        )
        result = [size for dim, size in enumerate(self.dims) if dim not in reduced]
        return self.add(text, [self.dims, SCALAR], result)

    def _part(self, size):
        return self.random.choice([1, 1, size, self.random.randint(1, size)])

    def update(self):
        self.arguments.append([*map(self._part, self.dims)])
        for dim, size in enumerate(self.dims):
            start = self.random.randint(-2, size)
            self.lines += [
                f"%j{dim} = stablehlo.constant dense<{start}> : tensor<i32>",
                f"%i{dim} = stablehlo.abs %j{dim} : tensor<i32>",
            ]
        letter = self.random.choice("ij")  # Shardy has one rule for constant starts, one for others
        starts = [f"%{letter}{dim}" for dim in range(len(self.dims))]
        text = f"stablehlo.dynamic_update_slice %x, %y, {', '.join(starts)}"
        return self.add(text, [*self.arguments, *["tensor<i32>"] * len(starts)], self.dims)

    def _indices(self, keys):
        """Defines %i. Gives its type, the sizes of one slice and of all, and the attribute."""
        random, rank = self.random, len(self.dims)
        sizes, count = [*map(self._part, self.dims)], random.randint(1, 7)
        collapsed = [dim for dim in range(rank) if sizes[dim] == 1 and random.random() < 0.7]
        indexed = random.sample(range(rank), random.randint(1, rank))

        def start(dim):
            beyond = sizes[dim] == 1 and random.random() < 0.2
            return random.randint(-beyond, self.dims[dim] - sizes[dim] + beyond)

        kind = tensor([count, len(indexed)], "i32")
        self.lines += [
            f"%j = stablehlo.constant dense<{[[*map(start, indexed)] for _ in range(count)]}> : "
            + kind,
            f"%i = sdy.reshard %j {sharding(self.sharded([count, rank]))} : {kind}",
        ]
        slices = [count, *(size for dim, size in enumerate(sizes) if dim not in collapsed)]
        lists = zip(keys, ([*range(1, len(slices))], collapsed, indexed), strict=True)
        numbers = "".join(f"{key} = {dims}, " for key, dims in lists)
        return kind, sizes, slices, f"<{numbers}index_vector_dim = 1>"

    def gather(self):
        keys = "offset_dims", "collapsed_slice_dims", "start_index_map"
        kind, sizes, slices, numbers = self._indices(keys)
        text = (
            f'"stablehlo.gather"(%x, %i) <{{dimension_numbers = #stablehlo.gather{numbers}, '
            f"slice_sizes = {_array(sizes)}}}>"
        )
        return self.add(text, [self.dims, kind], slices)

    def scatter(self):
        keys = "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"
        kind, _, slices, numbers = self._indices(keys)
        self.arguments.append(slices)
        text = (
            '"stablehlo.scatter"(%x, %i, %y) <{scatter_dimension_numbers = '
            f"#stablehlo.scatter{numbers}}}> {_region(self.random.choice(['add', 'maximum']))}"
        )
        return self.add(text, [self.dims, kind, slices], self.dims)


KINDS = [
    "broadcast",
    "concatenate",
    "convolution",
    "dot",
    "gather",
    "pad",
    "reduce",
    "reduce_window",
    "reshape",
    "roll",
    "scatter",
    "shift",
    "slice",
    "update",
]


def random_operation(kind, random):
    maker = _Maker(random)
    sizes = getattr(maker, kind)()
    *arguments, result = ((tensor(d), maker.sharded(d)) for d in [*maker.arguments, sizes])
    body = "\n  ".join(maker.lines)
    return function(maker.mesh, arguments, result, body, random_order(random, maker.mesh))
