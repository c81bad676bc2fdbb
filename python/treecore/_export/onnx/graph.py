"""A builder for ONNX graphs, which converts NumPy arrays to tensors and enforces the size limit of the format."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

MAX_MODEL_BYTES = 2**31 - 2**20  # protobuf's limit, minus a margin for names, which are not counted
ML_DOMAIN = "ai.onnx.ml"

type Shape = Sequence[int | str | None]


class IntegerList(NamedTuple):
    """Non-negative integers for an attribute of the type INTS. A plain array would become a tensor attribute."""

    values: NDArray[Any]


@dataclass
class GraphBuilder:
    """Appends nodes to `proto`. A tensor is referred to by its name, so the methods take and return strings."""

    prefix: str  # the prefix of generated names
    proto: onnx.GraphProto
    name_counter: Iterator[int] = field(default_factory=itertools.count)
    byte_count: int = 0  # an estimate of the serialized size

    def create_name(self) -> str:
        return f"{self.prefix}{next(self.name_counter)}"

    def create_subgraph(self) -> GraphBuilder:
        """Return a builder for the body of a Loop or a branch of an If, which can read the tensors of this graph."""
        return GraphBuilder(self.prefix, onnx.GraphProto(name=self.create_name()), self.name_counter)

    def add_input(self, name: str, dtype: Any, shape: Shape) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, _get_tensor_type(dtype), shape))
        return name

    def add_output(self, name: str, tensor: str, dtype: Any, shape: Shape) -> None:
        self.proto.node.append(helper.make_node("Identity", [tensor], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, _get_tensor_type(dtype), shape))

    def add_constant(self, value: Any) -> str:
        self.proto.initializer.append(self._create_tensor(np.asarray(value), name := self.create_name()))
        return name

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node that has one output, and return the name of that output. See `add_node`."""
        return self.add_node(1, op_type, *inputs, **attributes)[0]

    def add_node(self, output_count: int, op_type: str, *inputs: Any, domain: str = "", **attributes: Any) -> list[str]:
        """Add a node, and return the names of its outputs. An input that is not a string becomes a constant."""
        input_names = [x if isinstance(x, str) else self.add_constant(x) for x in inputs]
        output_names = [self.create_name() for _ in range(output_count)]
        node = self.proto.node.add(op_type=op_type, input=input_names, output=output_names, domain=domain)
        for name, value in attributes.items():
            if isinstance(value, IntegerList):
                integers = value.values.astype(np.int64)
                # Protobuf stores each integer as a tag byte and a varint, which takes one byte for every seven bits.
                self._add_bytes(2 * len(integers) + sum(int((integers >> bits > 0).sum()) for bits in (7, 14, 21, 28)))
                node.attribute.add(name=name, type=onnx.AttributeProto.INTS).ints.extend(integers.tolist())
            else:
                attribute = self._create_tensor(value) if isinstance(value, np.ndarray) else value
                node.attribute.append(helper.make_attribute(name, attribute))
        return output_names

    def cast(self, tensor: str, dtype: Any) -> str:
        return self("Cast", tensor, to=_get_tensor_type(dtype))

    def to_column(self, vector: str) -> str:
        return self("Unsqueeze", vector, [1])

    def flatten(self, tensor: str) -> str:
        return self("Reshape", tensor, [-1])

    def add_zeros(self, shape: Any) -> str:
        return self("ConstantOfShape", shape, value=np.zeros(1))

    def _create_tensor(self, array: Any, name: str = "") -> onnx.TensorProto:
        if array.dtype == object:
            texts = [text.encode() for text in array]
            self._add_bytes(sum(len(text) + 6 for text in texts))  # The tag and the length take up to 6 bytes.
            return onnx.TensorProto(name=name, data_type=onnx.TensorProto.STRING, dims=array.shape, string_data=texts)
        self._add_bytes(array.nbytes)
        return numpy_helper.from_array(array, name)

    def _add_bytes(self, byte_count: int) -> None:
        self.byte_count += byte_count
        if self.byte_count > MAX_MODEL_BYTES:
            raise ValueError("The model exceeds the 2 GB size limit of an ONNX file. Use fewer or smaller trees.")


def _get_tensor_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
