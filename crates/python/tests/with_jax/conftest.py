import os

# The CPU backend is still there to compare with. XLA compiles sooner without optimizing.
os.environ["JAX_PLATFORMS"] = "cwise"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
# The default since JAX 0.7.1.
os.environ["JAX_USE_SHARDY_PARTITIONER"] = "1"
