/** An input or an output. Its elements are dense and row-major. */
export interface Port {
  name: string;
  dtype: string;
  shape: number[];
  /** That of its array. A complex number takes two places. */
  length: number;
  /** An element `q` stands for `scale * (q - zeroPoint)`. There is one of each, unless they vary along `axis`. */
  quantization: { scales: number[]; zeroPoints: number[]; axis: number | null } | null;
}

export interface Model {
  inputs: Port[];
  outputs: Port[];
  /** The results are new arrays. It throws if an input is wrong or one of the model's checks fails, and then the state is as it was. */
  run(...inputs: Inputs): Outputs;
  /** Gives the model's state its first values. */
  reset(): void;
}

/** Each call gives a model with memory and state of its own. Without `source`, it reads the `.wasm` file beside this one. */
export default function load(source?: BufferSource | WebAssembly.Module): Promise<Model>;
