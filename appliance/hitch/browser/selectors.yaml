# How hitch finds things on ChatGPT's pages. To mend one, put that key alone into selectors.yaml in
# the state folder: see docs/dev/selectors.md.
version: 1

# Plain CSS. Commas separate alternatives.
chat:
  # The editor, and the form round it.
  composer: "#prompt-textarea"
  form: "form"

  # Inside the form. Dictation and read-aloud have stop buttons too, elsewhere.
  send: "[data-testid='send-button'], [data-testid='composer-send-button']"
  stop: "[data-testid='stop-button'], [data-testid='composer-stop-button']"
  upload: "input[type='file']"
  attachment: "[data-testid='file-chip']"
  attachment_busy: "[role='progressbar'], [aria-busy='true']"
  attachment_failed: "[role='alert'], [data-state='error']"
  attachment_remove: "button[aria-label^='Remove']"

  # One message with its buttons. The rest of this group is a turn itself, or inside one.
  turn: "[data-testid^='conversation-turn']"
  user_turn: "[data-message-author-role='user'], [data-turn='user']"
  assistant_turn: "[data-message-author-role='assistant'], [data-turn='assistant']"
  # Has the message's id, in its attribute data-message-id or data-turn-id.
  turn_id: "[data-message-id], [data-turn-id]"
  user_text: ".whitespace-pre-wrap"
  reply_text: ".markdown"
  reply_image: "img:not(a img, button img)"
  # The only proof that a reply is whole.
  finished: "[data-testid='copy-turn-action-button']"

  # A link to a conversation, the newest first.
  sidebar_chat: "nav a[href*='/c/']"

  model_picker: "[data-testid='model-switcher-dropdown-button']"
  model_option: "[role='menuitem'], [role='menuitemradio']"

  # Signs that a person is needed, that a reply broke off, or that the conversation is gone.
  login: "#login-button, [data-testid='login-button'], [data-testid='signup-button'], a[href*='/auth/login']"
  challenge: "#challenge-form, #challenge-running, iframe[src*='challenges.cloudflare.com']"
  rate_limit: "[data-testid*='rate-limit']"
  confirmation: "[data-testid='tool-confirmation']"
  failure: "[data-testid='conversation-error']"
  lost: "[data-testid='conversation-not-found']"

# Playwright's selectors. Some of these clicks change a setting, so each names exactly one thing.
connector:
  settings: "[data-testid='modal-settings']"
  # Never clicked: it shows that the security settings are drawn.
  any_switch: "[data-testid='modal-settings'] [role='switch']"
  developer_mode: "button[role='switch'][aria-label='Developer mode']"
  form: "[data-testid='modal-create-custom-connector']"
  name: "#custom-connector-name"
  description: "#custom-connector-description"
  url: "#custom-connector-url"
  auth: "#custom-connector-auth"
  trust: "#trust-checkbox"
  create: "[data-testid='modal-create-custom-connector'] button[type='submit']"
  form_error: "[data-testid='modal-create-custom-connector'] [role='alert']"
  # A plugin in the settings' list. Its title opens it.
  row: "div:has(> div > button > div [data-testid='plugin-icon-wrapper'])"
  row_title: "div.min-w-0 > div.truncate"
  connect: "button:text-is('Connect')"
  sign_in: "[role='dialog'] button:has-text('Sign in with')"
