cmake_minimum_required(VERSION 3.13)
project(serve CXX)

find_package(pmud 2.0 REQUIRED)

add_executable(serve serve.cpp)
target_compile_features(serve PRIVATE cxx_std_17)
target_link_libraries(serve PRIVATE pmud::pmud)
