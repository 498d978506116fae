# docs/development.md describes each target.

KUBERNETES ?= 1.29.4 1.34.3
NEWEST := $(lastword $(KUBERNETES))
MODULES := . examples/cluster
SEED ?= 0
FAULTS ?= 10000
VERSION ?= $(shell git describe --tags --always --dirty)
ARCHITECTURES ?= amd64 arm64
SYSTEMS ?= linux darwin windows
PLATFORMS := $(foreach system,$(SYSTEMS),$(addprefix $(system)-,$(ARCHITECTURES)))
DOWNLOADS ?= https://github.com/csistate/csistate/releases/download/$(VERSION)
LINTERS := golangci-lint=2.12.2 actionlint=1.7.12

# $(call on,VERSION) runs the command after it with that control plane, or with KUBEBUILDER_ASSETS.
on = assets=$${KUBEBUILDER_ASSETS:-$$(.ci/install kubernetes-server=$(1) kubernetes-client=$(1) etcd)} && \
	KUBEBUILDER_ASSETS=$$assets
# $(call e2e,VERSION,ARGUMENTS) runs examples/cluster/e2e.
e2e = $(call on,$(1)) go -C examples/cluster test -count=1 -timeout=40m ./e2e $(2)

.PHONY: test build-race test-race test-cluster demo-cluster dist test-dist explore chaos replicas mutants fuzz bench bench-cluster linters lint check api

test:
	CSISTATE_EXTRA_FAULTS=0 go test ./...

build-race test-race: export CGO_ENABLED := 1

build-race:
	go test -race -run='^$$' ./...

test-race:
	go test -race -timeout=40m -skip=TestExplore $$(go list ./... | grep -v /explore)
	go test -race -timeout=40m ./preconditions/explore

test-cluster:
	go -C examples/cluster test -short -bench=. -benchtime=1x $$(go -C examples/cluster list ./... | grep -v /e2e)
	@for version in $(if $(KUBEBUILDER_ASSETS),given,$(KUBERNETES)); do \
		case $$version in given|$(NEWEST)) chaos=;; *) chaos=-skip=TestChaos;; esac; \
		echo "Kubernetes: $$version"; $(call e2e,$$version,$$chaos $(TESTFLAGS)) || exit; \
	done

demo-cluster:
	@echo "Building and starting the cluster..."
	@$(call on,$(NEWEST)) go -C examples/cluster/e2e test -timeout=0 -run=TestDemo -demo

dist:
	for sidecar in attacher resizer; do \
		for arch in $(ARCHITECTURES); do \
			CGO_ENABLED=0 GOOS=linux GOARCH=$$arch go -C examples/cluster build -trimpath \
				-ldflags='-s -w -X $(shell go list -m)/examples/cluster/internal/sidecar.version=$(VERSION)' \
				-o ../../dist/linux-$$arch/csi-$$sidecar ./$$sidecar || exit; \
		done; \
		go -C examples/cluster run ./internal/image csi-$$sidecar '$(VERSION)' ../../dist $(ARCHITECTURES) || exit; \
	done
	for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} go -C examples/cluster build -trimpath \
			-ldflags='-s -w -X main.version=$(VERSION)' -o ../../dist/$$platform/ ./kubectl-csistate || exit; \
	done
	go -C examples/cluster run ./internal/krew '$(VERSION)' '$(DOWNLOADS)' ../../LICENSE ../../dist $(PLATFORMS)

test-dist:
	@$(call e2e,$(NEWEST),-run='TestTheSidecars|TestEachCommand' -dist=../../../dist -dist.architectures='$(ARCHITECTURES)')

explore:
	CSISTATE_EXTRA_FAULTS=1 go test -count=1 -timeout=3h -v -run=TestExplore ./examples ./csinode ./attach ./resize ./claims

chaos:
	@$(call e2e,$(NEWEST),-v -run=TestChaos -chaos.seed=$(SEED) -chaos.faults=$(FAULTS) -timeout=3h)

replicas:
	@$(call e2e,$(NEWEST),-v -run=TwoReplicas -ledger.cycles=200)

mutants:
	go run ./internal/testing/mutants $(MUTANTS)

fuzz:
	go test -run='^$$' -fuzz=FuzzRecord -fuzztime=30s ./claims
	go test -run='^$$' -fuzz=FuzzMessage -fuzztime=30s ./internal/drivererr

bench:
	go test -p=1 -run='^$$' -bench=. ./examples ./attach ./claims
	go -C examples/cluster test -run='^$$' -bench=. -benchmem ./benchmarks
	go -C examples/cluster test -run='^$$' -bench=. ./kubectl-csistate

bench-cluster:
	@$(call e2e,$(NEWEST),-run='^$$' -bench=. -benchtime=1x)

linters:
	@.ci/install $(LINTERS)

# A shared cache would replay the results of another checkout, without the exclusions that need its files.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/golangci-lint

lint:
	@tools=$$(.ci/install $(LINTERS)) && $$tools/actionlint && \
	for module in $(MODULES); do (cd $$module && $$tools/golangci-lint run ./...) || exit; done

check:
	for module in $(MODULES); do (cd $$module && go build ./... && go vet ./... && go mod tidy -diff) || exit; done
	.ci/dependencies
	.ci/consumer
	.ci/manual
	.ci/api check

api:
	.ci/api record
