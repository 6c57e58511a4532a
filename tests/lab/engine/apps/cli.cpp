void forward(float *);
int main() { forward(nullptr); }
