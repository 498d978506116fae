package drivererr

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxMessage is the most bytes that the server accepts in a VolumeAttachment's error.
const MaxMessage = 1024

// Message returns err's text as valid UTF-8 of at most MaxMessage bytes. A long text loses its
// middle, since the start names the call and the end names the cause.
func Message(err error) string {
	// Sprint survives a nil pointer in an error. Invalid bytes would triple in size as JSON.
	s := strings.ToValidUTF8(fmt.Sprint(err), string(utf8.RuneError))
	if len(s) <= MaxMessage {
		return s
	}
	const gap = " [...] "
	const half = (MaxMessage - len(gap)) / 2
	return strings.ToValidUTF8(s[:half]+gap+s[len(s)-half:], "")
}
