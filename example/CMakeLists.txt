cmake_minimum_required(VERSION 3.22)
project(shrink LANGUAGES CXX)

find_package(bitpress 0.1 REQUIRED)
add_executable(shrink shrink.cpp)
target_link_libraries(shrink PRIVATE bitpress::bitpress)
