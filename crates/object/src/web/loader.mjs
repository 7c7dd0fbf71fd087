async function read(url) {
  if (url.protocol === "file:") {
    // A bundler must not look for this module.
    const files = "node:fs/promises";
    return (await import(/* webpackIgnore: true */ /* @vite-ignore */ files)).readFile(url);
  }
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${url}: ${response.status} ${response.statusText}`);
  return response.arrayBuffer();
}

const lengthOf = ({ type, bytes }) => bytes / type.BYTES_PER_ELEMENT;
const described = (port) => ({
  name: port.name,
  dtype: port.dtype,
  shape: [...port.shape],
  length: lengthOf(port),
  quantization: port.quantization,
});

function check(array, port, index) {
  // An array from another frame is no `instanceof` ours. A canvas gives clamped bytes.
  const kind = ArrayBuffer.isView(array) ? array[Symbol.toStringTag].replace("Clamped", "") : null;
  const title = () => `input ${index}${port.name && ` (${port.name})`}`;
  if (kind !== port.type.name) {
    throw new TypeError(`${title()} must be a ${port.type.name}, but is ${kind ?? array?.constructor?.name ?? array}`);
  }
  if (array.length !== lengthOf(port)) {
    throw new RangeError(`${title()} must have ${lengthOf(port)} elements, for [${port.shape}], but has ${array.length}`);
  }
  if (port.dtype === "i1" && array.some((element) => element > 1)) {
    throw new RangeError(`${title()} holds booleans, which must be 0 or 1`);
  }
}

export default async function load(source) {
  const code = source ?? (await read(FILE()));
  const made = await WebAssembly.instantiate(code);
  const { memory, init, run, [SEAL]: seal } = (made.instance ?? made).exports;
  if (!seal) throw new Error("the .wasm file is not from the same compilation as this script; a cache may hold an old one");
  const view = (port) => new port.type(memory.buffer, port.address, lengthOf(port));
  const [inputs, outputs] = [INPUTS.map(view), OUTPUTS.map(view)];
  init();
  return {
    inputs: INPUTS.map(described),
    outputs: OUTPUTS.map(described),
    reset: () => init(),
    run(...arrays) {
      if (arrays.length !== inputs.length) {
        throw new TypeError(`the model takes ${inputs.length} input(s), but got ${arrays.length}`);
      }
      arrays.forEach((array, index) => {
        check(array, INPUTS[index], index);
        inputs[index].set(array);
      });
      const status = run();
      if (status !== 0) throw new Error(FAILURES[status - 1]);
      return outputs.map((output) => output.slice());
    },
  };
}
