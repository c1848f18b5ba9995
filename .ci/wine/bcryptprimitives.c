// Go's runtime takes its random numbers from ProcessPrng in bcryptprimitives.dll,
// which Wine 8 lacks. This one gets them from the older RtlGenRandom.
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *data, SIZE_T size) {
	return RtlGenRandom(data, (ULONG)size);
}
