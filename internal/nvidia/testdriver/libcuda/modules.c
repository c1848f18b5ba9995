// Compiles the PTX that a program loads, as NVIDIA's driver does, but for the processor. The shell
// command TIDY_TEST_PTXCC does the work: see ../ptx/ptxcc. The driver's lock guards all that is here.
#include <dlfcn.h>
#include <unistd.h>

#include "testdriver.h"

// What has been compiled stays loaded, since tests open devices by the hundred.
static struct module { struct module *next; char *ptx; const struct kernel *kernels; } *modules;

// compile reports whether it got the path of a library, and not an error's text.
static int compile(const char *ptx, char *answer, size_t size) {
	if (!getenv("TIDY_TEST_PTXCC")) return snprintf(answer, size, "TIDY_TEST_PTXCC is not set: use cuda/test.sh"), 0;
	char path[] = "/tmp/tidy-ptx-XXXXXX", command[64];
	FILE *file = fdopen(mkstemp(path), "w");
	if (!file) return snprintf(answer, size, "cannot create %s", path), 0;
	fputs(ptx, file);
	fclose(file);
	snprintf(command, sizeof command, "eval \"$TIDY_TEST_PTXCC\" %s", path);
	FILE *compiler = popen(command, "r");
	answer[compiler ? fread(answer, 1, size - 1, compiler) : 0] = 0;
	int isDone = compiler && pclose(compiler) == 0;
	unlink(path);
	return isDone;
}

const struct kernel *load_kernels(const char *ptx, const char **why) {
	for (struct module *m = modules; m; m = m->next)
		if (!strcmp(m->ptx, ptx)) return m->kernels;
	static char answer[4096];
	if (!compile(ptx, answer, sizeof answer)) return *why = answer, NULL;
	void *library = dlopen(answer, RTLD_NOW);
	const struct kernel *kernels = library ? dlsym(library, "kernels") : NULL;
	if (!kernels) return *why = dlerror(), NULL;
	struct module *m = malloc(sizeof *m);
	*m = (struct module){modules, strdup(ptx), kernels};
	modules = m;
	return kernels;
}
