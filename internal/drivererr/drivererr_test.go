package drivererr_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
)

func TestCodeOf(t *testing.T) {
	coded := fixture.StatusError(drivererr.OutOfRange)
	wrapped := fmt.Errorf("expand: %w", coded)
	joined := errors.Join(errors.New("other"), fmt.Errorf("%w", coded))
	for _, err := range []error{coded, wrapped, joined} {
		assert.Equal(t, drivererr.OutOfRange, drivererr.CodeOf(err))
	}
	for _, err := range []error{nil, errors.New("plain"), context.DeadlineExceeded, (*os.PathError)(nil)} {
		assert.Equal(t, drivererr.None, drivererr.CodeOf(err))
	}
	assert.Equal(t, "<nil>", drivererr.Message((*os.PathError)(nil)))
}

func FuzzMessage(f *testing.F) {
	for _, text := range []string{"", "short", "x", "é", "\xffa", "\U0001F4BE"} {
		f.Add(text, uint16(1))
		f.Add(text, uint16(1024))
		f.Add(text, uint16(1025))
	}
	f.Fuzz(func(t *testing.T, text string, times uint16) {
		text = strings.Repeat(text, int(times%2048))
		message := drivererr.Message(errors.New(text))
		var received string
		require.NoError(t, json.Unmarshal(fixture.Must(json.Marshal(message)), &received))
		require.Equal(t, message, received)
		require.LessOrEqual(t, len(message), 1024)
		if len(text) <= 1024 && utf8.ValidString(text) {
			require.Equal(t, text, message)
		}
	})
}
