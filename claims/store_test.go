package claims_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/claims/storetest"
	"github.com/csistate/csistate/internal/fixture"
	"github.com/csistate/csistate/internal/hazards"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func TestMemoryStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) claims.Store { return &claims.MemoryStore{} })
}

func TestConfigMapStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) claims.Store { return configMapStore(fakeapi.New().Client()) })
}

func TestHazards(t *testing.T) {
	api := fakeapi.New()
	hazards.Claims(t, hazards.Cluster{Admin: api.Client(), Subject: api.Client()})
}

// golden is what format version 1 stores. It must never change, and every release must read it.
func golden(t require.TestingT) *corev1.ConfigMap {
	var cm corev1.ConfigMap
	require.NoError(t, json.Unmarshal(fixture.Must(os.ReadFile("testdata/v1.json")), &cm))
	return &cm
}

func goldenClaims() []claims.Claim {
	return []claims.Claim{
		{
			Holder: claims.Holder{Kind: "Pod", Namespace: "shop", Name: "db-0", UID: "7c9e6679-7425-40de-944b-e07fc1f90ae7"},
			Node:   "node-1", NodeID: "i-0a1b", Mode: claims.ManyWriters, Attributes: map[string]string{"targetPath": "/mnt/db"}, Acquired: 2,
		},
		{Holder: claims.Holder{Kind: "Job", Name: "a"}, NodeID: "i-2", Mode: claims.SingleWriter, Checkpoint: claims.Releasing, Acquired: 1, Release: "0123456789abcdef"},
		{Holder: claims.Holder{Kind: "Job", Name: "b"}, NodeID: "i-2", Mode: claims.SingleNode, Checkpoint: claims.NodeDetached, Acquired: 1, Release: "fedcba9876543210"},
		{Holder: claims.Holder{Kind: "Job", Name: "c"}, NodeID: "i-3", Mode: claims.ManyReaders, Acquired: 1},
	}
}

func plant(t *testing.T, cm *corev1.ConfigMap) kubernetes.Interface {
	client := fakeapi.New().Client()
	fixture.Must(client.CoreV1().ConfigMaps(fixture.Namespace).Create(t.Context(), cm, metav1.CreateOptions{}))
	return client
}

func TestFormatVersion1(t *testing.T) {
	want := golden(t)
	assert.Equal(t, goldenClaims(), fixture.Must(configMapStore(plant(t, want)).Get(t.Context(), "pool/disk-1")).Claims)

	client := fakeapi.New().Client()
	fixture.Must(configMapStore(client).Put(t.Context(), claims.Record{Volume: "pool/disk-1", Claims: goldenClaims()}))
	written := fixture.Get(client.CoreV1().ConfigMaps(fixture.Namespace), want.Name)
	require.NotNil(t, written)
	assert.Equal(t, want.Labels, written.Labels)
	assert.Equal(t, want.Data, written.Data)
}

func TestAnUnreadableRecordIsReportedAndLeft(t *testing.T) {
	good := golden(t).Data["record.json"]
	for want, data := range map[string]string{
		"format version 2":    strings.Replace(good, `"version":1`, `"version":2,"extra":[]`, 1),
		"no format version":   strings.Replace(good, `"version":1,`, "", 1),
		"unknown field":       strings.Replace(good, `"acquired"`, `"extra"`, 1),
		"is not one of":       strings.Replace(good, "NodeDetached", "Parked", 1),
		"has two claims":      strings.Replace(good, `"name":"b"`, `"name":"a"`, 1),
		"does not match":      strings.Replace(good, "disk-1", "disk-2", 1),
		"belongs to":          strings.Replace(good, fixture.Driver, "other", 1),
		"text after":          good + "{}",
		"unexpected EOF":      good[:len(good)/2],
		"cannot be read: EOF": "",
	} {
		cm := golden(t)
		cm.Data["record.json"] = data
		client := plant(t, cm)
		b := newBackend(configMapStore(client))
		b.acquire(t, "good", job("dead", "n"))

		report, err := claims.ReapOnStart(t.Context(), b.Config)
		require.ErrorIs(t, err, claims.ErrUnreadable)
		require.Len(t, report.Failed, 1)
		require.ErrorContains(t, report.Failed[0].Err, want)
		assert.Len(t, report.Released, 1, "the pass goes on")
		require.ErrorIs(t, claims.Acquire(t.Context(), b.Store, "pool/disk-1", job("new", "n")), claims.ErrUnreadable)
		assert.Equal(t, data, fixture.Get(client.CoreV1().ConfigMaps(fixture.Namespace), cm.Name).Data["record.json"])
	}
}

// Whatever is stored, reading it gives either ErrUnreadable or claims that can be written and read again.
func FuzzRecord(f *testing.F) {
	good := golden(f).Data["record.json"]
	for _, seed := range []string{good, "", "null", `{"version":1}`, strings.Replace(good, `{"targetPath":"/mnt/db"}`, "{}", 1)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		cm := golden(t)
		cm.Data["record.json"] = data
		store := configMapStore(plant(t, cm))
		record, err := store.Get(t.Context(), "pool/disk-1")
		if err != nil {
			require.ErrorIs(t, err, claims.ErrUnreadable)
			return
		}
		fixture.Must(store.Put(t.Context(), record))
		require.Equal(t, fmt.Sprint(record.Claims), fmt.Sprint(fixture.Must(store.Get(t.Context(), record.Volume)).Claims))
	})
}
