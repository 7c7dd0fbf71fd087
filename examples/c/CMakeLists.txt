cmake_minimum_required(VERSION 3.18)
project(classify C)

include(cwise.cmake)
find_package(Threads REQUIRED)

cwise_add_model(digits ../digits.tflite --threads 2)

add_executable(classify main.c pool.c)
target_compile_features(classify PRIVATE c_std_11)
target_link_libraries(classify PRIVATE digits Threads::Threads)
