;;; acp-agent for Emacs's agent-shell  -*- lexical-binding: t; -*-
;; Untried: written from agent-shell's source. Add it to your init file, then run M-x agent-shell.

(with-eval-after-load 'agent-shell
  (add-to-list 'agent-shell-agent-configs
               (agent-shell-make-agent-config
                :identifier 'acp-agent
                :mode-line-name "ACP Agent"
                :buffer-name "ACP Agent"
                :shell-prompt "Agent> "
                :shell-prompt-regexp "Agent> "
                :client-maker (lambda (buffer)
                                (agent-shell--make-acp-client :command "acp-agent" :context-buffer buffer)))))
