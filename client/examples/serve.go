// Requests, of which a few wait long: go build serve.go && pmuctl explain -- ./serve
package main

// #cgo pkg-config: pmud
// #include <pmud.h>
import "C"

import (
	"runtime"
	"time"
)

var name = C.CString("request")

func handle(number uint64) {
	// Counters belong to a thread, so the goroutine must stay on it until the scope has ended.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	var scope C.struct_pmud_scope
	C.pmud_scope_begin(&scope, name)
	defer C.pmud_scope_end(&scope)

	C.pmud_tag(C.uint64_t(number))
	if number%200 == 199 {
		time.Sleep(50 * time.Millisecond)
	}
}

func main() {
	for number := uint64(0); number < 1000; number++ {
		handle(number)
	}
}
