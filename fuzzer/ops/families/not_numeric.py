"""The public callables of jax.numpy and jax.lax that do no arithmetic on float operands, so have no record."""

from fuzzer.ops.record import Op

OPS: list[Op] = []

_NUMPY = {
    "only moves data": """
        append array_split atleast_1d atleast_2d atleast_3d block broadcast_arrays broadcast_to choose
        column_stack compress concat concatenate copy delete diag diagflat diagonal dsplit dstack expand_dims
        extract fill_diagonal flip fliplr flipud hsplit hstack insert matrix_transpose meshgrid moveaxis
        permute_dims place put put_along_axis ravel repeat reshape resize roll rollaxis rot90 select split
        squeeze stack swapaxes take take_along_axis tile transpose tril trim_zeros triu unstack vsplit vstack
    """,
    "creates an array": """
        array asarray empty empty_like eye from_dlpack frombuffer fromfile fromiter fromstring full full_like
        identity ones ones_like tri zeros zeros_like
    """,
    "only computes indices": """
        argwhere diag_indices diag_indices_from flatnonzero indices ix_ mask_indices nonzero ravel_multi_index
        tril_indices tril_indices_from triu_indices triu_indices_from unravel_index
    """,
    "bits and truth values only": """
        bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift
        bitwise_xor invert left_shift logical_and logical_not logical_or logical_xor packbits
        right_shift unpackbits
    """,
    "compares whole arrays with jax.numpy.equal": "array_equal array_equiv",
    "only compares with zero, as jax.numpy.not_equal does": "all any count_nonzero",
    "only sorts and compares, as jax.numpy.sort and jax.numpy.equal do": """
        intersect1d isin setdiff1d setxor1d union1d unique unique_all unique_counts unique_inverse unique_values
    """,
    "computes floats from constants alone, so it has no operand to draw": "arange bartlett blackman hamming hanning",
    "only looks at shapes or dtypes": """
        broadcast_shapes can_cast finfo iinfo iscomplexobj isdtype isrealobj isscalar issubdtype
        iterable ndim promote_types result_type shape size
    """,
    "applies the caller's function": """
        apply_along_axis apply_over_axes fromfunction frompyfunc piecewise vectorize
    """,
    "prints, saves or loads": """
        array_repr array_str get_printoptions load printoptions save savez set_printoptions
    """,
    "a type": """
        ComplexWarning bfloat16 bool bool_ cdouble character complex128 complex64 complex_ complexfloating
        csingle double dtype flexible float16 float32 float4_e2m1fn float64 float6_e2m3fn float6_e3m2fn
        float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
        float8_e8m0fnu float_ floating generic inexact int1 int16 int2 int32 int4 int64 int8 int_ integer
        ndarray number object_ signedinteger single ufunc uint uint1 uint16 uint2 uint32 uint4 uint64
        uint8 unsignedinteger
    """,
}

_LAX = {
    "only moves data": """
        bitcast_convert_type block_slice block_update broadcast broadcast_in_dim broadcast_like broadcast_to_rank
        collapse complex concatenate dynamic_index_in_dim dynamic_slice dynamic_slice_in_dim
        dynamic_update_index_in_dim dynamic_update_slice dynamic_update_slice_in_dim expand_dims gather
        index_in_dim index_take pad reshape rev scatter slice slice_in_dim split squeeze stack tile transpose unstack
    """,
    "only moves data between devices": """
        all_gather all_to_all pbroadcast pcast ppermute precv psend pshuffle pswapaxes ragged_all_to_all
    """,
    "creates an array": "broadcasted_iota empty full full_like iota",
    "draws random numbers": "rng_bit_generator rng_uniform",
    "integers and truth values only": """
        axis_index axis_size bitwise_and bitwise_not bitwise_or bitwise_xor clz mulhi population_count
        reduce_and reduce_or reduce_xor shift_left shift_right_arithmetic shift_right_logical
    """,
    "only looks at shapes or dtypes": """
        broadcast_shapes conv_dimension_numbers conv_general_permutations conv_general_shape_tuple
        conv_shape_tuple conv_transpose_shape_tuple dtype padtype_to_pads reduce_window_shape_tuple
        shape_as_value
    """,
    "applies the caller's function": """
        associative_scan composite cond custom_linear_solve custom_root fori_loop map nd_loop platform_dependent
        scan scatter_apply switch while_loop
    """,
    "only directs tracing or compilation": """
        after_all create_token dce_sink optimization_barrier stage stop_gradient with_sharding_constraint
    """,
    "a type": """
        AccuracyMode ConvDimensionNumbers ConvGeneralDilatedDimensionNumbers DotAlgorithm DotAlgorithmPreset
        DotDimensionNumbers FftType GatherDimensionNumbers GatherScatterMode Precision PrecisionLike
        RaggedDotDimensionNumbers RandomAlgorithm RoundingMethod ScatterDimensionNumbers Tolerance
    """,
}

UNCOVERED = {
    f"{module}.{name}": reason
    for module, groups in (("jax.numpy", _NUMPY), ("jax.lax", _LAX))
    for reason, names in groups.items()
    for name in names.split()
}
