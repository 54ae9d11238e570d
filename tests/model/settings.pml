/* Reading a verifier's job from the environment. */

c_decl {
    static int setting(const char *name, int otherwise, int most) {
        int value = getenv(name) ? atoi(getenv(name)) : otherwise;
        if (getenv(name) && (value < 0 || value > most)) {
            printf("%s must be from 0 to %d\n", name, most);
            exit(2);
        }
        return value;
    }

    static const char *calls_among(const char *letters, int most) {
        const char *calls = getenv("CALLS");
        if (!calls || !*calls || strlen(calls) > most || calls[strspn(calls, letters)]) {
            printf("CALLS must be 1 to %d letters of %s\n", most, letters);
            exit(2);
        }
        return calls;
    }
}
