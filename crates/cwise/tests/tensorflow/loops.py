"""Cases for make.py: lists that grow, and loops whose shapes depend on values."""

import numpy as np
import tensorflow as tf
from recording import case, f, raw


def growing(**options):
    return tf.TensorArray(tf.float32, 0, dynamic_size=True, **options)


def until_small(x):
    """A counter bounds it, and the values end it sooner."""

    def step(i, x, items):
        return i + 1, x * 0.6, items.write(i, x)

    def goes_on(i, x, _):
        return tf.logical_and(i < 12, tf.reduce_max(tf.abs(x)) > 0.3)

    return tf.while_loop(goes_on, step, (0, x, growing()))[2].stack()


def counted(x):
    def step(i, items):
        return i + 1, items.write(i, x * tf.cast(i, tf.float32))

    return tf.while_loop(lambda i, _: i < 5, step, (0, growing(element_shape=x.shape)))[1].stack()


def unbounded(x):
    def step(x, items):
        return x * 0.9, items.write(items.size(), x)

    items = tf.while_loop(lambda x, _: tf.reduce_max(tf.abs(x)) > 0.1, step, (x, growing()))[1]
    return items.stack(), items.size()


def long_unbounded(x):
    """It takes many stints, and would take minutes if each round copied the list."""

    def step(x, items):
        return x + 1, tf.cond(
            x[0] % 3 > 0, lambda: items.write(items.size(), tf.tile(x, [64])), lambda: items
        )

    items = tf.while_loop(lambda x, _: x[0] < 9000, step, (x, growing(element_shape=[128])))[1]
    return items.stack()[::499, :2], items.size()


def positive_rows(x):
    def step(i, count, items):
        keeps = x[i, 0] > 0
        return (
            i + 1,
            count + tf.cast(keeps, tf.int32),
            tf.cond(keeps, lambda: items.write(count, x[i]), lambda: items),
        )

    return tf.while_loop(lambda i, *_: i < len_of(x), step, (0, 0, growing(element_shape=x.shape[1:])))[
        2
    ].stack()


def len_of(x):
    return tf.shape(x)[0]


def with_gaps(x):
    def step(i, items):
        return i + 1, items.write(3 * i, x[i])

    items = tf.while_loop(lambda i, _: i < 3, step, (0, growing(element_shape=x.shape[1:]).write(1, x[3])))[1]
    return items.stack(), items.concat()


def nested_growth(x):
    def inner(j, i, items):
        return j + 1, i, items.write(items.size(), x * tf.cast(i + j, tf.float32))

    def outer(i, items):
        return i + 1, tf.while_loop(lambda j, i, _: j <= i, inner, (0, i, items))[2]

    return tf.while_loop(lambda i, _: i < 3, outer, (0, growing()))[1].stack()


def stack_machine(x):
    like = {"element_dtype": tf.float32}
    items = raw.EmptyTensorList(element_shape=-1, max_num_elements=3, **like)
    for row in tf.unstack(x):
        items = raw.TensorListPushBack(input_handle=items, tensor=row)
    items, top = raw.TensorListPopBack(input_handle=items, element_shape=-1, **like)
    longer = raw.TensorListResize(input_handle=items, size=4)
    return top, *(raw.TensorListStack(input_handle=it, element_shape=-1, **like) for it in [items, longer])


def made_of_tensors(x):
    like = {"element_dtype": tf.float32}
    lists = [
        raw.TensorListSplit(tensor=x, element_shape=-1, lengths=np.array([2, 2])),
        raw.TensorListScatter(tensor=x, indices=[3, 0, 1, 2], element_shape=-1),
        raw.TensorListScatterV2(tensor=x, indices=[4, 0, 1, 2], element_shape=x.shape[1:], num_elements=6),
    ]
    lists.append(raw.TensorListScatterIntoExistingList(input_handle=lists[1], tensor=x[:1], indices=[4]))
    stacks = [raw.TensorListStack(input_handle=it, element_shape=-1, **like) for it in lists]
    return stacks, raw.TensorListConcat(input_handle=lists[0], **like)


def loop_gradient(x):
    """The forward loop pushes what the backward one pops."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_sum(tf.scan(lambda a, b: tf.tanh(a * b + 0.5), x) ** 2)
    return tape.gradient(y, x)


def branch_gradient(x):
    """Each branch keeps values of its own for the gradient."""

    def inner():
        return tf.cond(x[1] > 0, lambda: tf.tanh(x * x) * x, lambda: tf.exp(tf.sin(x)))

    @tf.function
    def gradient():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cond(x[0] > 0, inner, lambda: x * tf.reduce_sum(tf.cos(x[:2] * 2)))
        return tape.gradient(y, x)

    return gradient()


def longer_each_round(x):
    def step(i, y):
        return i + 1, tf.concat([y, [tf.reduce_sum(y) * 0.5]], 0)

    return (
        tf.while_loop(
            lambda i, _: i < 4, step, (0, x), shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]))
        )[1]
        * 2
    )


def windows(x):
    """The last are cut short."""

    def step(i, total):
        return i + 1, total + tf.reduce_mean(x[i : i + 3]) + tf.reduce_sum(x[i - 2 :])

    return tf.while_loop(lambda i, _: i < len_of(x), step, (0, 0.0))[1]


def whole_windows(x):
    def step(i, total):
        return i + 1, tf.reshape(total * 0.5 + x[:, 2 * i : 2 * i + 3], total.shape)

    return tf.while_loop(lambda i, _: i < 3, step, (0, x[:, :3]))[1]


def sieve(x):
    def step(y):
        return [tf.boolean_mask(y, y > tf.reduce_mean(y))]

    return (
        tf.while_loop(lambda y: tf.size(y) > 1, step, [x], shape_invariants=[tf.TensorShape([None])])[0]
        + x[0]
    )


def masked_in_branch(x):
    return tf.cond(
        x[0] > 0, lambda: tf.reduce_mean(tf.boolean_mask(x, x > 0)), lambda: tf.reduce_sum(tf.unique(x)[0])
    )


def transposed_back(x):
    order = tf.math.invert_permutation(tf.concat([tf.range(1, tf.rank(x)), [0]], 0))
    return tf.transpose(x, order)


def dilated(x, weights):
    image = x[None]
    return (
        tf.nn.convolution(image, weights, padding="SAME", dilations=[2, 3]),
        tf.nn.depthwise_conv2d(image, weights, [1, 1, 1, 1], "VALID", dilations=[2, 2]),
        tf.nn.convolution(x, weights[0], padding="VALID", dilations=3),
    )


# Each with the shapes of its inputs.
CASES = [
    (until_small, (3,)),
    (counted, (2,)),
    (unbounded, (2,)),
    (positive_rows, (7, 2)),
    (with_gaps, (4, 2)),
    (nested_growth, (2,)),
    (stack_machine, (3, 2)),
    (made_of_tensors, (4, 2)),
    (loop_gradient, (5, 3)),
    (longer_each_round, (2,)),
    (branch_gradient, (3,)),
    (windows, (6,)),
    (whole_windows, (2, 7)),
    (sieve, (12,)),
    (masked_in_branch, (6,)),
    (transposed_back, (2, 3, 4)),
    (dilated, (5, 8, 2), (2, 3, 2, 2)),
]


def passing(switch_and_merge):
    for body, *shapes in CASES:
        case(body.__name__, body, *(f(*shape) for shape in shapes))
    case("long_unbounded", long_unbounded, np.float32([0, 0.5]))
    for signs in [[1, 1, 1], [1, -1, 1], [-1, 1, 1]]:
        case("branch_gradient", branch_gradient, np.array(signs, np.float32) * 0.7)
    with switch_and_merge():
        case("counted", counted, f(2))
        case("joined", lambda x: tf.TensorArray(tf.float32, 3).unstack(x).concat(), f(3, 2, 2))
