extern "C" {

// Too large for the spare static TLS, so that glibc takes its dynamic path.
__thread char block[1 << 16];

char* reach() { return block; }

// A call of this is what the count leaves out.
void skip() {}
}
