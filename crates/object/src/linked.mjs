// Like `linked.c`, for WebAssembly. Line I of tests.txt has test I's count of inputs, and then each tensor's address and size.
import { readFileSync, writeFileSync } from "node:fs";

readFileSync("tests.txt", "utf8").split("\n").slice(0, -1).forEach((line, number) => {
  try {
    const [inputs, ...places] = line.split(",").map(Number);
    const { memory, run } = new WebAssembly.Instance(new WebAssembly.Module(readFileSync(`${number}.wasm`))).exports;
    const tensors = places.flatMap((start, at) => (at % 2 ? [] : [new Uint8Array(memory.buffer, start, places[at + 1])]));
    // The second run finds the arena as the first left it.
    for (const garbage of [0xa5, 0xff]) {
      let given = readFileSync(`${number}.in`);
      for (const tensor of tensors.slice(0, inputs)) {
        tensor.set(given.subarray(0, tensor.length));
        given = given.subarray(tensor.length);
      }
      tensors.slice(inputs).forEach((tensor) => tensor.fill(garbage));
      if (run() !== 0) throw new Error("a check failed");
    }
    writeFileSync(`${number}.out`, Buffer.concat(tensors.slice(inputs)));
    console.log(0);
  } catch (problem) {
    console.error(`test ${number}: ${problem}`);
    console.log(255);
  }
});
