// Package drivererr reads the errors that CSI drivers return, without importing gRPC.
package drivererr

import (
	"errors"
	"reflect"
	"slices"
	"strconv"
)

// A Code is a gRPC status code.
type Code uint32

// The codes that the library tells apart. None stands for an error without a code.
const (
	None               Code = 0
	Canceled           Code = 1
	Unknown            Code = 2
	InvalidArgument    Code = 3
	DeadlineExceeded   Code = 4
	NotFound           Code = 5
	AlreadyExists      Code = 6
	ResourceExhausted  Code = 8
	FailedPrecondition Code = 9
	Aborted            Code = 10
	OutOfRange         Code = 11
	Unavailable        Code = 14
)

func names() []string {
	return []string{
		"", "Canceled", "Unknown", "InvalidArgument", "DeadlineExceeded", "NotFound", "AlreadyExists",
		"PermissionDenied", "ResourceExhausted", "FailedPrecondition", "Aborted", "OutOfRange",
		"Unimplemented", "Internal", "Unavailable", "DataLoss", "Unauthenticated",
	}
}

// String returns gRPC's name for the code, and "" for None.
func (c Code) String() string {
	if known := names(); c < Code(len(known)) {
		return known[c]
	}
	return "Code(" + strconv.FormatUint(uint64(c), 10) + ")"
}

// Named returns the code with this name, or None.
func Named(name string) Code {
	return Code(max(0, slices.Index(names(), name)))
}

// Final reports whether the code says that the operation is no longer running.
func (c Code) Final() bool {
	switch c {
	case None, Canceled, DeadlineExceeded, ResourceExhausted, Aborted, Unavailable:
		return false
	default:
		return true
	}
}

// CodeOf returns the first gRPC code in err's tree, or None.
func CodeOf(err error) Code {
	for ; err != nil; err = errors.Unwrap(err) {
		v := reflect.ValueOf(err)
		if v.Kind() == reflect.Pointer && v.IsNil() {
			break
		}
		if code := call(call(v, "GRPCStatus"), "Code"); code.Kind() == reflect.Uint32 {
			return Code(code.Uint())
		}
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			for _, inner := range joined.Unwrap() {
				if code := CodeOf(inner); code != None {
					return code
				}
			}
		}
	}
	return None
}

// call returns the result of v's getter method, or the zero Value if it has none.
func call(v reflect.Value, method string) reflect.Value {
	if !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface) && v.IsNil() {
		return reflect.Value{}
	}
	m := v.MethodByName(method)
	if !m.IsValid() || m.Type().NumIn() != 0 || m.Type().NumOut() != 1 {
		return reflect.Value{}
	}
	return m.Call(nil)[0]
}
