add_executable(ninfer cli.cpp)
add_executable(ninfer-serve serve.cpp)
target_link_libraries(ninfer PRIVATE kernel)
target_link_libraries(ninfer-serve PRIVATE kernel)
